add_library(dn_image_client STATIC client.c)
target_link_libraries(dn_image_client PUBLIC dn_engine)
