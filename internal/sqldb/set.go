package sqldb

// SetEach gives a column of the table its own value in each row: values[i] in the row ids[i].
func SetEach[V ID | int64](tx *Tx, table, column string, ids []ID, values []V) error {
	if !tx.Postgres { // where a statement costs no round trip
		for i, id := range ids {
			if _, err := tx.Exec("UPDATE "+table+" SET "+column+" = ? WHERE id = ?", values[i], id); err != nil {
				return err
			}
		}
		return nil
	}
	array := "bigint[]"
	if _, areIDs := any(values).([]ID); areIDs {
		array = "bytea[]"
	}
	_, err := tx.Exec("UPDATE "+table+" SET "+column+" = new.value FROM unnest(?::bytea[], ?::"+array+") AS new (key, value) WHERE id = new.key AND id {in}",
		ids, values, ids)
	return err
}
