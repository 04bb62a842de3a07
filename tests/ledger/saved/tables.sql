CREATE TABLE claimcheck_payloads (
    consumer TEXT NOT NULL,
    payload_id TEXT NOT NULL,
    batch_count BIGINT NOT NULL,
    cut TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    completed BIGINT,
    PRIMARY KEY (consumer, payload_id)
);
INSERT INTO claimcheck_payloads (consumer, payload_id, batch_count, cut, created, expires, completed) VALUES ('orders', '0b428068e447e3b8843f99cc1880af96', 1, '', 1798989392, 1802877393, 1798989392);
INSERT INTO claimcheck_payloads (consumer, payload_id, batch_count, cut, created, expires, completed) VALUES ('orders', '8a14214239565157750f068712927e17', 3, '5f6344bd3422c2bd', 1798989392, 1802877393, NULL);
CREATE TABLE claimcheck_batches (
    consumer TEXT NOT NULL,
    payload_id TEXT NOT NULL,
    batch BIGINT NOT NULL,
    first_item BIGINT NOT NULL,
    item_count BIGINT NOT NULL,
    PRIMARY KEY (consumer, payload_id, batch)
);
INSERT INTO claimcheck_batches (consumer, payload_id, batch, first_item, item_count) VALUES ('orders', '0b428068e447e3b8843f99cc1880af96', 0, 0, 1);
INSERT INTO claimcheck_batches (consumer, payload_id, batch, first_item, item_count) VALUES ('orders', '8a14214239565157750f068712927e17', 0, 0, 10);
INSERT INTO claimcheck_batches (consumer, payload_id, batch, first_item, item_count) VALUES ('orders', '8a14214239565157750f068712927e17', 2, 20, 5);
CREATE TABLE claimcheck_pruned (
    consumer TEXT NOT NULL PRIMARY KEY,
    created BIGINT NOT NULL
);
INSERT INTO claimcheck_pruned (consumer, created) VALUES ('orders', 1790349392);
