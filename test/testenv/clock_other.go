//go:build !linux

package testenv

import "time"

type preciseClock struct{}

func (preciseClock) sleep(d time.Duration) { time.Sleep(d) }

func (preciseClock) close() {}
