/* The least of libnvidia-ml.so.1 that NCCL needs. The GPUs have neither NVLink nor peer access, so ranks of one
 * host talk through NCCL's shared-memory transport. */
#include <stdio.h>
#include <string.h>

#include "devices.h"

enum { SUCCESS, NOT_FOUND = 6 };
enum { PEER_ACCESS_NOT_SUPPORTED = 5, NVIDIA = 0x10de };

/* The start of nvmlPciInfo_t. */
struct pci_info {
    char bus_id[16];
    unsigned domain, bus, slot, model, subsystem;
};

/* A device's handle points at its byte. */
static char devices[DEVICE_COUNT];

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return "error of the stand-in NVML"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = DEVICE_COUNT;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex(unsigned index, char **device) {
    if (index >= DEVICE_COUNT) return NOT_FOUND;
    *device = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId(const char *bus_id, char **device) {
    unsigned bus;
    if (sscanf(bus_id, BUS_ID_FORMAT, &bus) != 1) return NOT_FOUND;
    return nvmlDeviceGetHandleByIndex(bus - FIRST_BUS, device);
}

int nvmlDeviceGetIndex(char *device, unsigned *index) {
    *index = device - devices;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(char *device, struct pci_info *info) {
    unsigned char bus = FIRST_BUS + (device - devices);
    *info = (struct pci_info){.bus = bus, .model = NVIDIA, .subsystem = NVIDIA};
    snprintf(info->bus_id, sizeof info->bus_id, BUS_ID_FORMAT, bus);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(char *device, int *major, int *minor) {
    *major = COMPUTE_CAPABILITY;
    *minor = 0;
    return SUCCESS;
}

int nvmlDeviceGetP2PStatus(char *one, char *other, int capability, int *status) {
    *status = one == other ? SUCCESS : PEER_ACCESS_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetCurrPcieLinkGeneration(char *device, unsigned *generation) {
    *generation = 4;
    return SUCCESS;
}

int nvmlDeviceGetCurrPcieLinkWidth(char *device, unsigned *width) {
    *width = 16;
    return SUCCESS;
}
