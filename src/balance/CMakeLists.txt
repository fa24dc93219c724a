add_library(dn_balance STATIC balance.c meter.c policy.c tenant.c)
target_link_libraries(dn_balance PUBLIC dn_engine)
