#include <locale.h> /* conda-forge builds of PostgreSQL ask for this header, which glibc dropped. */
