//go:build unix && !linux

package main

import "syscall"

// bindToParent has no help from this kernel. The guard does the work.
func bindToParent(*syscall.SysProcAttr) {}
