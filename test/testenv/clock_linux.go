package testenv

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// preciseClock sleeps on a timerfd, because an idle Go runtime rounds its own
// timers up to whole milliseconds.
type preciseClock struct {
	fd    int
	timer *os.File
}

func (c *preciseClock) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	if err := c.wait(d); err != nil {
		panic("testenv: timerfd: " + err.Error())
	}
}

func (c *preciseClock) wait(d time.Duration) error {
	if c.timer == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		c.fd, c.timer = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(c.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := c.timer.Read(expirations[:])
	return err
}

func (c *preciseClock) close() {
	if c.timer != nil {
		c.timer.Close()
	}
}
