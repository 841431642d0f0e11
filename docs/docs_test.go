// Package docs_test keeps the manual's code compiled and its links alive.
package docs_test

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]^]+\]:\s+(\S+)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.*?) *$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestGoBlocksAreCompiled(t *testing.T) {
	for _, block := range strayBlocks(t, os.DirFS("..")) {
		t.Errorf("no .go file has this block of %s", block)
	}
}

func TestLinksResolve(t *testing.T) {
	for _, target := range brokenLinks(t, os.DirFS("..")) {
		t.Errorf("broken link in %s", target)
	}
}

func TestChecksFindMistakes(t *testing.T) {
	const fence = "```"
	repository := fstest.MapFS{
		"a.go":          {Data: []byte("func f() {\n\tone()\n\n\ttwo()\n\tthree()\n}\n")},
		"testdata/b.go": {Data: []byte("ignored()\n")},
		"README.md": {Data: []byte("[a](docs/a.md#the-do-call) [b](docs/b.md) [c](docs/a.md#absent) [d](https://example.com) `f[T](x)`\n" +
			fence + "go\none()\ntwo()\n" + fence + "\n" + fence + "go\none()\nthree()\n" + fence + "\n")},
		"docs/a.md": {Data: []byte("# The `Do` call\n[up](../a.go) [self](#the-do-call)\n\n[e]: gone.md\n" +
			fence + "sh\nx[0](y)\n" + fence + "\n" + fence + "go\nignored()\n" + fence + "\n")},
	}
	if got, want := strayBlocks(t, repository), []string{"README.md:\none()\nthree()\n", "docs/a.md:\nignored()\n"}; !slices.Equal(got, want) {
		t.Errorf("stray blocks = %q, want %q", got, want)
	}
	if got, want := brokenLinks(t, repository), []string{"README.md: docs/b.md", "README.md: docs/a.md#absent", "docs/a.md: gone.md"}; !slices.Equal(got, want) {
		t.Errorf("broken links = %q, want %q", got, want)
	}
}

func strayBlocks(t *testing.T, repository fs.FS) []string {
	sources := goSources(t, repository)
	var stray []string
	for _, page := range pages(t, repository) {
		for _, block := range fencedBlock.FindAllStringSubmatch(read(t, repository, page), -1) {
			language, code := block[1], bareLines(block[2])
			if language == "go" && !slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, code) }) {
				stray = append(stray, page+":\n"+block[2])
			}
		}
	}
	return stray
}

// goSources leaves out what the go command ignores.
func goSources(t *testing.T, repository fs.FS) []string {
	var sources []string
	err := fs.WalkDir(repository, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == "." {
			return err
		}
		ignored := entry.Name() == "testdata" || strings.ContainsAny(entry.Name()[:1], "._")
		if ignored && entry.IsDir() {
			return fs.SkipDir
		}
		if !ignored && path.Ext(file) == ".go" {
			sources = append(sources, bareLines(read(t, repository, file)))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

// bareLines drops indentation and blank lines, and puts a newline on both
// sides of each line so that only whole lines match.
func bareLines(code string) string {
	var bare strings.Builder
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			bare.WriteString("\n" + line)
		}
	}
	return bare.String() + "\n"
}

func brokenLinks(t *testing.T, repository fs.FS) []string {
	var broken []string
	for _, page := range pages(t, repository) {
		text := codeSpan.ReplaceAllString(prose(t, repository, page), "")
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			if target := match[1] + match[2]; !resolves(t, repository, page, target) {
				broken = append(broken, page+": "+target)
			}
		}
	}
	return broken
}

func resolves(t *testing.T, repository fs.FS, page, target string) bool {
	u, err := url.Parse(target)
	if err != nil || u.IsAbs() {
		return err == nil
	}
	if u.Path != "" {
		page = path.Join(path.Dir(page), u.Path)
	}
	if _, err := fs.Stat(repository, page); err != nil {
		return false
	}
	if u.Fragment == "" || path.Ext(page) != ".md" {
		return true
	}
	return slices.ContainsFunc(heading.FindAllStringSubmatch(prose(t, repository, page), -1), func(h []string) bool {
		return u.Fragment == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
	})
}

func pages(t *testing.T, repository fs.FS) []string {
	var all []string
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		found, err := fs.Glob(repository, pattern)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, found...)
	}
	if len(all) == 0 {
		t.Fatal("found no pages")
	}
	return all
}

func prose(t *testing.T, repository fs.FS, page string) string {
	return fencedBlock.ReplaceAllString(read(t, repository, page), "")
}

func read(t *testing.T, repository fs.FS, file string) string {
	content, err := fs.ReadFile(repository, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
