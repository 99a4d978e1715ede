#include "common/version.h"

const char rfs_version[] = RFS_VERSION;
