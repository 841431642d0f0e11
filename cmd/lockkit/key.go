package main

import "fmt"

func printKey(args []string) error {
	flags := newFlags(keySynopsis)
	scheme := schemeFlag(flags)
	before, after, err := parse(flags, args)
	if err != nil {
		return err
	}
	lock, err := oneTarget(*scheme, append(before, after...))
	if err != nil {
		return err
	}
	_, err = fmt.Println(lock.key)
	return err
}
