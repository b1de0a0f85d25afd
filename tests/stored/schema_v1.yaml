# Learnt from the data with differential privacy, so ranges and lists may lack rare values.
# Keep `origin`: a release that uses this schema adds that cost to its own.
version: 1
origin: {epsilon: 10.0, delta: 1.0e-09, seeded: false}
columns:
  age: {type: integer, min: 18, max: 79, decimal_mark: .}
  job: {type: category, values: [clerk, none, 'nurse, night', the "boss"], unknown: Unknown}
  pay: {type: float, min: 12.0, max: 511.99, decimals: 2, min_decimals: 0, decimal_mark: .}
  since: {type: date, min: '2011-01-02', max: '2019-05-31', format: '%Y-%m-%d', nullable: true}
  member: {type: boolean, values: ['false', 'true']}
