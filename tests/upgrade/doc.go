// Package upgrade tests a rolling deploy from the last release, which it builds from the git history.
package upgrade
