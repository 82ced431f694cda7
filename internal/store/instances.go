package store

import (
	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/persistence/model"
)

// Saga data is loaded, saved and deleted through GORM, so that the application's plugins see it.

// An Instance is one live run of a saga.
type Instance struct {
	ID             ID
	Endpoint, Saga string
	Revision       int64 // rises with every write
	Version        int64 // of the data's shape
	Status         string
	Data           string // JSON
	Meta
	Created, Updated Instant
}

// KeyIDs returns the ids of the instance's keys.
func (i *Instance) KeyIDs() []ID {
	return each(i.Keys, func(key KeyName) ID { return key.ID(i.Endpoint, i.Saga) })
}

func (i *Instance) model() model.Instance {
	return model.Instance{
		ID: i.ID[:], Endpoint: i.Endpoint, Saga: i.Saga, Revision: i.Revision, Version: i.Version, Status: i.Status, Data: i.Data,
		Meta: i.Encode(), Created: int64(i.Created), Updated: int64(i.Updated), Due: int64(i.nextTimeout(0)),
	}
}

// smallData is the size up to which data comes with the first look at its instance.
const smallData = "16384"

// loadInstances reads instances. If budget is not 0, it leaves the Data of large ones empty once that
// many bytes have been read.
func loadInstances(tx *sqldb.Tx, ids []ID, budget int) (map[ID]*Instance, error) {
	instances := make(map[ID]*Instance, len(ids))
	read := func(ids []ID, data string) error {
		rows := make([]model.Instance, 0, len(ids))
		err := tx.Table("instances").Select("id, endpoint, saga, revision, version, status, meta, created, updated, " + data).
			Where(tx.In("id", ids)).Find(&rows).Error
		for n := 0; n < len(rows) && err == nil; n++ {
			var instance Instance
			instance, err = InstanceOf(&rows[n])
			instances[instance.ID] = &instance
		}
		return err
	}
	if budget == 0 {
		return instances, read(ids, "data")
	}
	if err := read(ids, "CASE WHEN octet_length(data) <= "+smallData+" THEN data ELSE '' END AS data"); err != nil {
		return nil, err
	}
	var large []ID
	for _, id := range ids {
		if instance := instances[id]; instance != nil && instance.Data == "" {
			large = append(large, id)
		}
	}
	if len(large) == 0 {
		return instances, nil
	}
	sizes := map[ID]int{}
	var id ID
	var size int
	if err := tx.Each([]any{&id, &size}, func() { sizes[id] = size }, "SELECT id, octet_length(data) FROM {instances} WHERE id {in}", large); err != nil {
		return nil, err
	}
	fitting := 0
	for ; fitting < len(large) && budget > 0; fitting++ {
		budget -= sizes[large[fitting]]
		delete(sizes, large[fitting]) // it may be named twice
	}
	return instances, read(large[:fitting], "data")
}

var replaceInstance = clause.OnConflict{
	Columns:   []clause.Column{{Name: "id"}},
	DoUpdates: clause.AssignmentColumns([]string{"revision", "version", "status", "data", "meta", "updated", "due"}),
}

// SaveInstances inserts instances, or overwrites those that exist.
func SaveInstances(tx *sqldb.Tx, instances []*Instance) error {
	return sqldb.Create(tx, "instances", each(instances, (*Instance).model), replaceInstance)
}

func deleteInstances(tx *sqldb.Tx, ids []ID) error {
	if len(ids) == 0 {
		return nil
	}
	return tx.Table("instances").Where(tx.In("id", ids)).Delete(&model.Instance{}).Error
}
