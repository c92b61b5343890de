package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
)

// A duration is a flag that takes 90s and 1m30s, plain seconds as flock(1) does,
// and "forever".
type duration time.Duration

func (d *duration) Set(text string) error {
	if text == "forever" {
		*d = duration(core.Forever)
		return nil
	}
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New(`want a duration such as 30s or 5m, or "forever"`)
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	switch time.Duration(*d) {
	case core.Forever:
		return "forever"
	case 0:
		return "0" // which the help does not show as a default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }

// argCount accepts from least to most arguments, and otherwise shows the usage.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
