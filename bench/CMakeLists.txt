set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(bench-ring ring.c)
target_link_libraries(bench-ring PRIVATE dn_ring dn_ring_client)

add_executable(bench-micro micro.c checked.c workload/tally.c)
target_link_libraries(bench-micro PRIVATE Threads::Threads)

add_executable(bench-micro-cephfs micro.c checked.c workload/tally.c calls_cephfs.c)
target_compile_definitions(bench-micro-cephfs PRIVATE BENCH_CEPHFS)
target_link_libraries(bench-micro-cephfs PRIVATE Threads::Threads ${CEPHFS_LIBRARY})

add_executable(bench-copy copy.c checked.c)
target_link_libraries(bench-copy PRIVATE runtime-renamed)

add_executable(bench-clones clones.c checked.c)
target_link_libraries(bench-clones PRIVATE Threads::Threads)

add_executable(bench-job job.c checked.c)

add_executable(bench-pass pass.c checked.c)

add_executable(bench-linked linked.c checked.c)
target_link_libraries(bench-linked PRIVATE danaus-library)

add_subdirectory(isolation)
add_subdirectory(workload)

add_executable(bench-scan scan.c checked.c)

add_executable(bench-threads threads.c checked.c)
target_link_libraries(bench-threads PRIVATE Threads::Threads)
