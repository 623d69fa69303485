/* The GPUs of a stand-in host. NVML sees them all, and CUDA only the one of LOCAL_RANK. */
#pragma once

enum { DEVICE_COUNT = 8, FIRST_BUS = 0xf0, COMPUTE_CAPABILITY = 8 };

#define BUS_ID_FORMAT "0000:%02X:00.0"
