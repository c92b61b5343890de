package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
)

// cell shows a key or a label as one word that cannot steer a terminal: as it
// is if that is unambiguous, and else quoted with Go's escapes.
func cell(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// printable replaces what a terminal might act on with JSON's escapes. Line
// breaks stay.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r == '\n' || r == '\t' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// secrets finds the passwords of a URL that was given in the wrong place, which
// the flag parser quotes back.
var secrets = regexp.MustCompile(`(?i)(://)\S*(@)|(password=)\S+`)

func errorLine(err error) string {
	text := strings.TrimPrefix(strings.TrimSpace(err.Error()), "pawl: ")
	return "pawl: " + printable(secrets.ReplaceAllString(text, "$1$3***$2"))
}

// printJSON escapes more than JSON needs, since it is read in terminals too.
func printJSON[T any](w io.Writer, value T) error {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, printable(b.String()))
	return outputError(err)
}

func outputError(err error) error {
	if err != nil {
		return exit{exitFailed, err}
	}
	return nil
}

// rounded keeps about three digits of d.
func rounded(d time.Duration) time.Duration {
	unit := time.Microsecond
	for unit < time.Second && d.Abs() >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit)
}
