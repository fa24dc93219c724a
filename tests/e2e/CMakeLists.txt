add_subdirectory(front)
add_subdirectory(linked)
add_subdirectory(load)
