cmake_minimum_required(VERSION 3.18)
project(danaus VERSION 0.2.0 LANGUAGES C ASM
  DESCRIPTION "A user-level filesystem client for each tenant of a container host")

option(DANAUS_WERROR "Treat warnings as errors" OFF)
option(DANAUS_TESTS "Build the tests and benchmarks" ON)
option(DANAUS_FUZZ "Build the fuzz targets for libFuzzer, with clang" OFF)
set(DANAUS_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

foreach(part
    src/common src/ring src/patch src/libservices src/libservices/dir src/libservices/ceph
    src/libservices/sched src/libservices/cache src/libservices/union
    src/service/insight src/service/files src/service/back src/fuse
    src/service/owner src/service/confine src/image src/container src/service src/engine
    src/balance src/cli libdanaus packaging)
  add_subdirectory(${part})
endforeach()

if(DANAUS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
