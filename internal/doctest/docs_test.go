package doctest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

// files returns the text of each file with the given ending, by path.
func files(t *testing.T, ending string) map[string]string {
	t.Helper()
	texts := make(map[string]string)
	err := fs.WalkDir(repository, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.Name() == ".git":
			return fs.SkipDir
		case strings.HasSuffix(name, ending):
			text, err := fs.ReadFile(repository, name)
			texts[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), ending, err)
	}
	return texts
}

// words drops the layout of Go code, which depends on where it stands.
func words(code string) string { return strings.Join(strings.Fields(code), " ") }

func matches(pattern, text string) []string {
	var found []string
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

func TestEveryGoSnippetIsCompiledSomewhere(t *testing.T) {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, words(text))
	}
	for page, text := range files(t, ".md") {
		for _, snippet := range matches("(?s)```go\n(.*?)```", text) {
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, words(snippet)) }) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", page, snippet)
			}
		}
	}
}

func TestEveryTestThatAPageNamesExists(t *testing.T) {
	var tests []string
	for _, text := range files(t, "_test.go") {
		tests = append(tests, matches(`(?m)^func (Test\w+)`, text)...)
	}
	for page, text := range files(t, ".md") {
		for _, name := range matches(`\b(Test[A-Z]\w+)`, text) {
			if !slices.Contains(tests, name) {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}

func TestEveryLinkHasItsTarget(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, link := range matches(`\]\(([^):]+)\)`, prose) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(repository, target); err != nil || anchor != "" && !hasHeading(pages[target], anchor) {
				t.Errorf("%s links to %s, which does not exist", page, link)
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	return slices.ContainsFunc(matches(`(?m)^#+ (.*)`, page), func(heading string) bool {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), "")
		return strings.ReplaceAll(plain, " ", "-") == anchor
	})
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for page := range pages {
		if path.Dir(page) == "docs" && !strings.Contains(pages["README.md"], "("+page+")") {
			t.Errorf("the README does not link to %s", page)
		}
	}
}
