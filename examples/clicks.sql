-- A table of 10,000 clicks, for following docs/tutorial.md without one of your own.
CREATE TABLE clicks (
  id BIGINT AUTO_INCREMENT PRIMARY KEY,
  visitor VARCHAR(40) NOT NULL,
  created_at DATETIME NOT NULL,
  campaign_id INT,
  cost DECIMAL(8, 2),
  KEY (visitor, created_at)
);
INSERT INTO clicks (visitor, created_at, campaign_id, cost)
WITH RECURSIVE hundred (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM hundred WHERE n < 99)
SELECT CONCAT('u-', b.n), TIMESTAMP('2026-12-01') + INTERVAL 100 * a.n + b.n MINUTE, a.n % 20, b.n / 100 FROM hundred a, hundred b ORDER BY a.n, b.n;
