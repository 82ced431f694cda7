package dashboard

import (
	"context"
	"strings"

	"github.com/sagabus/sagabus/saga/admin"
)

const maxEditable = 256 << 10

// IsEditable reports whether the message's body suits a text area.
func (s subject) IsEditable() bool {
	body := s.Message.Content.Body
	return body.Binary == nil && len(body.Text) <= maxEditable
}

// Draft is the message's body as the editor first shows it.
func (s subject) Draft() string {
	text, _ := indented(s.Message.Content.Body.Text, maxEditable)
	return text
}

// A browser sends every kind of line end as CR LF.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// edit leaves a body that was not touched as it is, byte for byte.
func edit(ctx context.Context, v *visit, s subject) (err error) {
	var change admin.Edit
	if change.Revision, err = v.revision(); err != nil {
		return err
	}
	if typed := lineEnds.Replace(v.Form.Get("body")); v.Form.Has("body") && s.IsEditable() && typed != lineEnds.Replace(s.Draft()) {
		if strings.Contains(s.Draft(), "\r\n") {
			typed = strings.ReplaceAll(typed, "\n", "\r\n")
		}
		change.Body = []byte(typed)
	}
	name, value := strings.TrimSpace(v.Form.Get("header")), strings.TrimSpace(v.Form.Get("value"))
	if name != "" {
		change.Headers = map[string]string{name: value}
	} else if value != "" {
		return invalid("The header has a value but no name.")
	}
	return v.ops.Edit(ctx, v.actor(), s.Message.ID, change)
}
