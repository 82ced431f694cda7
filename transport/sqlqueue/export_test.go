package sqlqueue

import "time"

// RenewEvery sets how often later consumers renew their leases.
func (t *Transport) RenewEvery(interval time.Duration) { t.renewEvery = interval }
