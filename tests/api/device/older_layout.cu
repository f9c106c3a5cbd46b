/* The same for a kernel whose layout is older than the library's. */
#define ONEHOP_LAYOUT_VERSION 1
#include "foreign_layout.cu"
