cmake_minimum_required(VERSION 3.18)
project(danaus VERSION 0.1.0 LANGUAGES C ASM)

option(DANAUS_WERROR "Treat warnings as errors" OFF)
option(DANAUS_TESTS "Build the tests and benchmarks" ON)
option(DANAUS_FUZZ "Build the fuzz targets for libFuzzer, with clang" OFF)
set(DANAUS_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

foreach(part
    src/common src/ring src/patch src/libservices src/libservices/dir src/libservices/ceph
    src/libservices/sched src/libservices/cache src/libservices/union
    src/service/files src/service/back src/fuse
    src/service/owner src/service/confine src/image src/container src/service src/engine
    src/balance src/cli libdanaus)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

if(DANAUS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
    add_subdirectory(bench)
  endif()
endif()
