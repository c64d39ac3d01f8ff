package oldtable

import "testing"

func TestADeletionTakesOnlyTheRowsOfThatVeryID(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		for _, c := range []struct {
			columnType, stored, id string
			lookalikes             []string
		}{
			{"VARCHAR(9)", "'bob'", "bob", []string{"Bob", "bob "}},
			{"INT", "7", "7", []string{"07", "7.0", "7x"}},
			{"DECIMAL(9,2)", "70", "70", []string{"70.0", "070"}},
			{"DOUBLE", "7", "7", []string{"07", "7.0", "7e0"}},
			{"VARBINARY(9)", "'A'", "QQ==", []string{"QR=="}},
		} {
			f.exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, u " + c.columnType + ", at DATE); INSERT INTO t VALUES (1," + c.stored + ",'2025-01-02')")
			table := f.table(Mapping{})
			for _, id := range c.lookalikes {
				if statement, rows, err := table.Deletion(f.Context(), id); err != nil || rows > 0 {
					f.Errorf("%s: erasing %q would delete the rows of %q with %s: %v", c.columnType, id, c.id, statement, err)
				}
			}
			if _, rows, err := table.Deletion(f.Context(), c.id); err != nil || rows != 1 {
				f.Errorf("%s: %q has %d rows: %v", c.columnType, c.id, rows, err)
			}
		}
	})
}
