"""A small made-up database: customers, their orders and cards, the orders' items, and products."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

TABLES = """
unit: customers
tables:
  customers: {path: customers.csv, key: [id]}
  products: {path: products.csv, key: [code], public: true}
  orders:
    path: orders.csv
    key: [id]
    references: [{columns: [customer], table: customers}]
  cards: {path: cards.csv, references: [{columns: [customer], table: customers}]}
  items:
    path: items.csv
    references: [{columns: [order], table: orders}, {columns: [product], table: products}]
"""
_DEFINITIONS = {
    "customers": "id INTEGER PRIMARY KEY, town VARCHAR(10) NOT NULL",
    "products": "code TEXT PRIMARY KEY, price DECIMAL(6, 2)",
    "orders": "id INTEGER PRIMARY KEY, customer INT NOT NULL REFERENCES Customers, shop TEXT",
    "cards": "customer REFERENCES customers(id), bank TEXT",
    "items": '"order" INT REFERENCES orders, product TEXT REFERENCES products, size REAL',
}


def shop(customers=400, seed=0):
    """A customer's town settles their shop, bank, products, sizes and number of orders."""
    rng, ids = np.random.default_rng(seed), 70_000 + np.arange(customers)
    towns = rng.integers(2, size=customers)
    buyers = np.repeat(np.arange(customers), 2 + towns)
    orders = np.repeat(np.arange(len(buyers)), rng.integers(3, size=len(buyers)))
    columns = {
        "customers": {"id": ids, "town": np.array(["Ayr", "Bath"])[towns]},
        "products": {"code": ["NA", "b", "c"], "price": [1.5, 20, 3]},
        "orders": {
            "id": 90_000 + np.arange(len(buyers)),
            "customer": ids[buyers],
            "shop": np.array(["north", "south"])[towns[buyers]],
        },
        "cards": {"customer": ids, "bank": np.array(["red", "blue"])[towns]},
        "items": {
            "order": 90_000 + orders,
            "product": np.array(["NA", "b"])[towns[buyers[orders]]],
            "size": 0.5 + towns[buyers[orders]],
        },
    }
    return {name: pa.table(own) for name, own in columns.items()}


def write_files(folder, tables):
    """Returns the path of its TABLES.yaml."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, f"{folder}/{name}.csv")
    Path(folder, "TABLES.yaml").write_text(TABLES)
    return f"{folder}/TABLES.yaml"


def write_sqlite(path, tables):
    """Returns its URL."""
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        for name, table in tables.items():
            connection.execute(f"CREATE TABLE {name} ({_DEFINITIONS[name]})")
            marks = ", ".join("?" * table.num_columns)
            rows = (tuple(row.values()) for row in table.to_pylist())
            connection.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
    return f"sqlite:///{path}"


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()
