/* A libcuda.so.1 with one device that runs nothing. README.md describes it. */
#include <cuda.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) \
    if (!(condition)) return CUDA_ERROR_INVALID_VALUE
/* Handles and addresses have high bits, so that one that was cut to an int is refused. */
#define HANDLE(type, number) ((type)(0x7f0000000000 + (number)))
#define CONTEXT HANDLE(CUcontext, 1)
#define MODULE HANDLE(CUmodule, 2)
#define KERNEL HANDLE(CUfunction, 3)
#define STREAM HANDLE(CUstream, 4)
#define ADDRESS HANDLE(CUdeviceptr, 0x1000)

static const size_t CONTEXT_BYTES = 300 << 20;
static size_t held;
static CUcontext current;
static char *image;

static const char *in_folder(char path[static 4096], const char *name) {
    snprintf(path, 4096, "%s/%s", getenv("CUDA_STANDIN_FOLDER"), name);
    return path;
}

static void hold(size_t bytes) {
    char name[32], draft[4096], path[4096];
    snprintf(name, sizeof name, "draft-%d", getpid());
    FILE *file = fopen(in_folder(draft, name), "w");
    fprintf(file, "%zu", held = bytes);
    fclose(file);
    rename(draft, in_folder(path, name + strlen("draft-")));
    if (!getenv("CUDA_STANDIN_LISTED")) return;
    file = fopen(in_folder(path, "scenario"), "a");
    fprintf(file, "process 0 %d memory=%zu\n", getpid(), held);
    fclose(file);
}

static size_t total_bytes(void) { return strtoull(getenv("CUDA_STANDIN_MIB"), NULL, 10) << 20; }

/* A process that has ended has no executable, even before it is reaped. */
static size_t free_bytes(void) {
    size_t left = total_bytes(), bytes;
    char path[4096];
    DIR *folder = opendir(getenv("CUDA_STANDIN_FOLDER"));
    for (struct dirent *entry; (entry = readdir(folder));) {
        snprintf(path, sizeof path, "/proc/%d/exe", atoi(entry->d_name));
        FILE *file = access(path, F_OK) ? NULL : fopen(in_folder(path, entry->d_name), "r");
        if (file && fscanf(file, "%zu", &bytes) == 1) left -= bytes;
        if (file) fclose(file);
    }
    closedir(folder);
    return left;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return !visible || strcmp(visible, "0") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    REQUIRE(device == 0);
    snprintf(name, length, "%s", getenv("CUDA_STANDIN_NAME"));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    REQUIRE(device == 0);
    const char *digits = getenv("CUDA_STANDIN_UUID");
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
    return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    REQUIRE(device == 0);
    *bytes = total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    REQUIRE(device == 0);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *value = 0; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(device == 0);
    if (!held) hold(CONTEXT_BYTES);
    *context = CONTEXT;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    REQUIRE(context == CONTEXT);
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    REQUIRE(current);
    *free = free_bytes();
    *total = total_bytes();
    return CUDA_SUCCESS;
}

/* The address tells the size, for cuMemFree. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    REQUIRE(current && bytes);
    if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    hold(held + bytes);
    *address = ADDRESS + bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    REQUIRE(address > ADDRESS);
    hold(held - (address - ADDRESS));
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pointer, size_t bytes) {
    REQUIRE(current);
    *pointer = calloc(1, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void *source, size_t bytes, CUstream stream) {
    REQUIRE(stream == STREAM && destination >= ADDRESS + bytes && ((const char *)source)[bytes - 1] == 0);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *text) {
    REQUIRE(current);
    image = strdup(text);
    *module = MODULE;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    REQUIRE(module == MODULE);
    char entry[256];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *kernel = KERNEL;
    return strstr(image, entry) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(current && flags == CU_STREAM_NON_BLOCKING);
    *stream = STREAM;
    return CUDA_SUCCESS;
}

/* The kernel takes an array with a float for each thread, and a count. */
CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    size_t block = block_x * block_y * block_z, threads = block * grid_x * grid_y * grid_z;
    REQUIRE(kernel == KERNEL && stream == STREAM && threads && block <= 1024 && !shared && !extra);
    REQUIRE(*(CUdeviceptr *)parameters[0] >= ADDRESS + threads * sizeof(float) && *(unsigned *)parameters[1]);
    char from[4096], to[4096];
    rename(in_folder(from, "on-launch"), in_folder(to, "scenario"));
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    const char *fault = getenv("CUDA_STANDIN_FAULT");
    while (fault && strcmp(fault, "hang") == 0) pause();
    usleep(2000);
    return CUDA_SUCCESS;
}
