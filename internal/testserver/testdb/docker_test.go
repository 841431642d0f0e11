package testdb

import "testing"

func TestSplitImage(t *testing.T) {
	for image, want := range map[string][2]string{
		"postgres":               {"postgres", "latest"},
		"postgres:17-alpine":     {"postgres", "17-alpine"},
		"host:5000/team/pg":      {"host:5000/team/pg", "latest"},
		"host:5000/team/pg:15.1": {"host:5000/team/pg", "15.1"},
	} {
		if repository, tag := splitImage(image); [2]string{repository, tag} != want {
			t.Errorf("%s: got %s and %s, want %v", image, repository, tag, want)
		}
	}
}
