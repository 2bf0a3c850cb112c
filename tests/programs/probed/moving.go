// Go moves a goroutine's stack as it grows, so no call can be known by its stack pointer.
package main

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return 1 + descend(depth-1)
}

func main() {
	println(descend(100000))
}
