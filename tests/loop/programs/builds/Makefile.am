lib_LTLIBRARIES = libsums.la
libsums_la_SOURCES = sums.c ../semantics/probe.c
bin_PROGRAMS = app
app_SOURCES = main.c
app_LDADD = libsums.la
