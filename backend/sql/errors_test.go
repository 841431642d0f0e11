package sqlbackend

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"

	"github.com/lockkit/lockkit/backend"
)

// stateError is an error as lib/pq and pgx report it, and fieldError as bun's driver does.
type (
	stateError struct{ state, text string }
	fieldError struct{ state, text string }
)

func (e stateError) Error() string    { return e.text }
func (e stateError) SQLState() string { return e.state }
func (e fieldError) Error() string    { return e.text }
func (e fieldError) Field(f byte) string {
	return map[byte]string{'C': e.state}[f]
}

func TestErrorClasses(t *testing.T) {
	for _, c := range []struct {
		state, text       string
		class             error
		again, anotherOne bool
	}{
		{stateDeadlock, "", backend.ErrDeadlock, false, false},
		{stateOutOfMemory, "", backend.ErrLimit, false, false},
		{stateNoPrivilege, "", backend.ErrUnsupported, false, false},
		{stateUndefinedFunction, "", errNotPostgres, false, false},
		{stateUndefinedObject, `unrecognized configuration parameter "` + replicaMark + `"`, errReplica, false, false},
		{stateSyntax, "cannot insert multiple commands into a prepared statement", backend.ErrInvalid, false, false},
		{stateProtocolViolation, "transaction blocks not allowed in statement pooling mode", errStatementMode, false, true},
		{stateCanceled, "", nil, true, true},
		{stateDuplicateStatement, "", nil, true, true},
		{"57P01", "terminating connection", nil, false, true},
		{"25P02", "current transaction is aborted", nil, false, true},
		{"P0001", "raised", nil, false, false},
	} {
		for _, cause := range []error{stateError{c.state, c.text}, fieldError{c.state, c.text}} {
			err := fmt.Errorf("wrapped: %w", cause)
			got := explain(err)
			if !errors.Is(got, cause) || (c.class == nil && got != err) || (c.class != nil && !errors.Is(got, c.class)) {
				t.Errorf("explain(%#v) = %v, want the class %v", cause, got, c.class)
			}
			if retryable(err) != c.again || anotherConnMayWork(err) != c.anotherOne {
				t.Errorf("%#v: retryable = %v, anotherConnMayWork = %v", cause, retryable(err), anotherConnMayWork(err))
			}
		}
	}
}

func TestOnlyAWorkingSessionDenies(t *testing.T) {
	refusal := stateError{state: stateNoPrivilege}
	for _, err := range []error{nil, driver.ErrBadConn, stateError{state: stateCanceled}, sessionLost(refusal)} {
		if denied(err) {
			t.Errorf("%#v counts as a denial", err)
		}
	}
	if !denied(explain(refusal)) {
		t.Error("a missing privilege is no denial")
	}
}

func TestOnlyAHopelessLoginIsUnsupported(t *testing.T) {
	for state, want := range map[string]bool{stateBadPassword: true, stateUnknownDatabase: true, stateUnknownRole: true, "53300": false, "57P03": false} {
		if err := explainConnect(stateError{state: state}); errors.Is(err, backend.ErrUnsupported) != want {
			t.Errorf("state %s gave %v", state, err)
		}
	}
}
