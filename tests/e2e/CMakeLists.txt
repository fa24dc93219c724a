add_subdirectory(front)
add_subdirectory(linked)
