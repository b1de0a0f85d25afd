version: 1
unit: people
tables:
  people: {path: people.csv, key: [id], exclude: [name]}
  wards: {path: wards.parquet, key: [number], public: true}
  stays:
    path: stays/
    key: [person, day]
    references:
      - {columns: [person], table: people}
      - {columns: [ward], table: wards, to: [code]}
    order_by: day
    max_rows_per_parent: 20
    schema:
      columns:
        nights: {type: integer, min: 0, max: 60}
