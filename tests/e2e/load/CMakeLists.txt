# The program behind harness/load.py. An application, and so built as in ../front.
add_executable(verified-load appends.c main.c names.c updates.c)
target_compile_options(verified-load PRIVATE -fno-sanitize=all)
target_link_options(verified-load PRIVATE -fno-sanitize=all)
target_link_libraries(verified-load PRIVATE Threads::Threads)
