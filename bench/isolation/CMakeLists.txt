add_executable(bench-control control.c ../checked.c ../workload/tally.c)

add_executable(bench-detour detour.c ../checked.c)

add_executable(bench-watch watch.c ../checked.c)
