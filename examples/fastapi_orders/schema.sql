-- The service reads these.
CREATE TABLE orders (id uuid PRIMARY KEY, customer_id bigint, customer_name text);
CREATE TABLE order_lines (
    order_id uuid, warehouse text, number int, sku text, price numeric,
    PRIMARY KEY (order_id, warehouse, number)
);

-- The worker writes these. They have no unique keys: the ledger alone keeps repeats out.
CREATE TABLE picks (order_id uuid, warehouse text, number int, sku text, price numeric);
CREATE TABLE shipments (order_id uuid, warehouse text, customer text);
