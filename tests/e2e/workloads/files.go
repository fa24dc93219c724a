// Go makes its own system calls. With cgo the preload library is loaded all the same, and a
// descriptor that libc opened must work in Go's calls. Starts with tree/.
package main

// #include <fcntl.h>
// #include <unistd.h>
// static int open_text(void) { return open("tree/text", O_RDWR); }
// static long write_mark(int fd) { return write(fd, "libc", 4); }
import "C"

import (
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func takeTurnsWithLibc() {
	fd := C.open_text()
	file := os.NewFile(uintptr(fd), "text")
	for round := 0; round < 3; round++ {
		fmt.Println(C.write_mark(fd), must(file.WriteString("go")), must(file.Seek(0, io.SeekCurrent)))
	}
	check(file.Close())
}

func copyAtOnce() {
	var copies sync.WaitGroup
	for n := 0; n < 8; n++ {
		copies.Add(1)
		go func(name string) {
			defer copies.Done()
			from, to := must(os.Open("tree/large")), must(os.Create(name))
			must(io.Copy(to, from))
			check(to.Close())
			check(os.Rename(name, "tree/empty/"+name))
		}(fmt.Sprint("copy", n))
	}
	copies.Wait()
}

func main() {
	takeTurnsWithLibc()
	copyAtOnce()
	check(os.RemoveAll("tree/d1"))
	check(filepath.WalkDir("tree", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			fmt.Println(path, must(entry.Info()).Mode(), crc32.ChecksumIEEE(must(os.ReadFile(path))))
		}
		return err
	}))
}
