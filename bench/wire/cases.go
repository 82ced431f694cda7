package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// A Kind opens a case number, and tells the variant endpoint what the driver asks of that case.
// To every other endpoint a case number is plain text.
type Kind string

const (
	Plain   Kind = "case"
	Warm    Kind = "warm"    // a plain case, before the clock starts
	Slow    Kind = "slow"    // its AmountsCalculated takes n milliseconds
	Failing Kind = "failing" // its AmountsCalculated fails every time
	Hot     Kind = "hot"     // it is ready after n events
	Due     Kind = "due"     // it times out at n, in Unix milliseconds
	Burst   Kind = "burst"   // asks for n PayoutReady, numbered by BurstCase
)

// Case makes a case number.
func (k Kind) Case(n int64, name string) string { return fmt.Sprintf("%s:%d:%s", k, n, name) }

// KindOf reads what Case wrote.
func KindOf(caseNumber string) (_ Kind, n int64) {
	kind, rest, _ := strings.Cut(caseNumber, ":")
	number, _, _ := strings.Cut(rest, ":")
	n, _ = strconv.ParseInt(number, 10, 64)
	return Kind(kind), n
}

// BurstCase is the case number of a burst's ith result.
func BurstCase(burst string, i int) string { return burst + "/" + strconv.Itoa(i) }

// An Entry is a row of an application's own table, entries.
type Entry struct {
	ID               int64
	CaseNumber, Type string
}
