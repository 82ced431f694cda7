package dashboard_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/dashboard"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	folder := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(folder)
	store := must(persistence.New(context.Background(), must(sqlite.Open(filepath.Join(folder, "shop.db"))), persistence.Config{}))
	defer store.Close()

	type userKey struct{} // under which the service's own sign-in leaves the user
	team := map[any]dashboard.Access{
		"ada": {Name: "Ada", May: dashboard.AllActions()},
		"bob": {Name: "Bob", May: []admin.Kind{admin.KindRetry}},
	}
	mux := http.NewServeMux()
	mux.Handle("/ops/", must(dashboard.New(admin.New(store), func(r *http.Request) dashboard.Access {
		return team[r.Context().Value(userKey{})]
	}, dashboard.Config{Label: "production"})))

	for _, user := range []string{"ada", "bob", "eve"} {
		for _, page := range []string{"/ops/", "/ops/bulk?action=discard"} {
			response := httptest.NewRecorder()
			mux.ServeHTTP(response, httptest.NewRequestWithContext(context.WithValue(context.Background(), userKey{}, user), "GET", page, nil))
			fmt.Println(user, page, response.Code)
		}
	}
	// Output:
	// ada /ops/ 200
	// ada /ops/bulk?action=discard 200
	// bob /ops/ 200
	// bob /ops/bulk?action=discard 403
	// eve /ops/ 403
	// eve /ops/bulk?action=discard 403
}
