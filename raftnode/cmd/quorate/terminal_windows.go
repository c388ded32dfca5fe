package main

import (
	"os"

	"golang.org/x/sys/windows"
)

// terminalWidth returns how many columns a terminal has, or zero for another file.
func terminalWidth(file *os.File) int {
	var info windows.ConsoleScreenBufferInfo
	if windows.GetConsoleScreenBufferInfo(windows.Handle(file.Fd()), &info) != nil {
		return 0
	}
	return int(info.Size.X)
}
