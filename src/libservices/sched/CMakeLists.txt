add_library(dn_sched STATIC gate.c layer.c meter.c rounds.c sched.c toll.c width.c window.c)
target_link_libraries(dn_sched PUBLIC dn_layer)
