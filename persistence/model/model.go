// Package model has the store's tables as GORM models. They are what the application's GORM callbacks
// and plugins see of the bus's statements, and they serve for reports of your own:
//
//	var rows []model.Instance
//	err := db.Table("sagabus_instances").Where("saga = ?", "checkout").Find(&rows).Error
//
// Only read through them; package admin changes rows safely. A table's name is the store's prefix and
// the name that its model's comment gives. Ids are 16 bytes, and times are Unix microseconds by the
// database's clock, with 0 for none.
package model

// An Instance is a row of "instances": one live run of a saga.
type Instance struct {
	ID       []byte `gorm:"column:id;primaryKey"`
	Endpoint string `gorm:"column:endpoint"`
	Saga     string `gorm:"column:saga"`
	// Revision rises with every change.
	Revision int64 `gorm:"column:revision"`
	// Version is that of the data's shape.
	Version int64  `gorm:"column:version"`
	Status  string `gorm:"column:status"`
	// Data is the saga's data as JSON.
	Data string `gorm:"column:data"`
	// Meta has the instance's keys and timeouts, in a form that is the bus's own.
	Meta    []byte `gorm:"column:meta"`
	Created int64  `gorm:"column:created"`
	Updated int64  `gorm:"column:updated"`
	// Due is when its next timeout is to fire.
	Due int64 `gorm:"column:due"`
}
