add_subdirectory(front)
