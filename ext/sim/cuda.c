/* Simulated libcuda. It runs ext/kernels/ on the CPU, one thread after another, and does not
 * interpret PTX: of a module it reads only the version, the target and the names of the entries. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compute.h"
#include "cuda_abi.h"
#include "kernel.h"

enum { SMS = 8, MIG_SMS = 4, BAD_PTX = 218, PTX_TOO_NEW = 222, NOT_FOUND = 500 };
#define MEMORY_BYTES_PER_SECOND 1.5e12
#define SECONDS_PER_STEP 1e-3 /* A few times what the CPU takes, so a long test mostly sleeps. */

#define ARITHMETIC(X)                                                                              \
    X(int32) X(fp32) X(fp64) X(fp16) X(bf16) X(tensor_fp16) X(tensor_int8) X(tensor_bf16)          \
    X(tensor_tf32) X(tensor_fp64) X(tensor_fp8)
#define DECLARE(name) KERNEL name(ballot *ballots, u64 seed, u32 steps);
#define ROW(name) {#name, name},
ARITHMETIC(DECLARE)
KERNEL fill(u64 *words, u64 count, u64 key, u64 invert);
KERNEL check(const u64 *words, u64 count, u64 key, u64 invert, report *out);

static struct CUfunc_st {
    const char *name;
    void (*compute)(ballot *, u64, u32);
} functions[] = {{"fill", NULL}, {"check", NULL}, ARITHMETIC(ROW)};

static sim_node *node;
static unit units[MAX_UNITS];
static int unit_count;
static __thread unit *current;

#define ENTER_DEVICE(ordinal)                                                                      \
    if (!unit_count) return NOT_INITIALIZED;                                                       \
    if ((ordinal) < 0 || (ordinal) >= unit_count) return INVALID_DEVICE;                           \
    TRY(unit_enter(&units[ordinal], __func__))
#define ENTER()                                                                                    \
    if (!current || !current->tester) return INVALID_CONTEXT;                                      \
    TRY(unit_enter(current, __func__))

/* Adds the GPU or MIG instance with this UUID. A GPU in MIG mode stands for its first instance,
 * and without one it runs nothing. */
static bool make_visible(const char *name) {
    for (sim_device *gpu = node->devices; gpu < node->devices + node->device_count; gpu++) {
        bool is_split = gpu->mig_mode == 1, is_named = strcmp(gpu->uuid, name) == 0;
        if (gpu->fault == FAULT_LOST) continue;
        for (int64_t part = 0; part < (is_split ? gpu->part_count : 1); part++) {
            if (!is_named && !(is_split && strcmp(gpu->parts[part].uuid, name) == 0)) continue;
            units[unit_count++] = (unit){.device = gpu, .instance = is_split ? &gpu->parts[part] : NULL};
            return true;
        }
    }
    return false;
}

/* As in the real library, a name that matches nothing ends the list of visible devices. */
CUresult cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    if (unit_count) return SUCCESS;
    if (!(node = sim_open("nvidia"))) return NO_DEVICE;
    if (sim_suffer(&node->init_fault)) return UNKNOWN;
    if (node->runtime_init_code) return (CUresult)node->runtime_init_code;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int64_t index = 0; !visible && index < node->device_count; index++)
        make_visible(node->devices[index].uuid);
    char name[64];
    for (int length; visible && unit_count < MAX_UNITS; visible += length + (visible[length] == ','))
        if (sscanf(visible, "%63[^,]%n", name, &length) != 1 || !make_visible(name)) break;
    return unit_count ? SUCCESS : NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    *count = unit_count;
    return unit_count ? SUCCESS : NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER_DEVICE(ordinal);
    *device = ordinal;
    return SUCCESS;
}

static CUresult parse_uuid(CUuuid *uuid, const char *text) {
    text += strlen("GPU");
    for (int byte = 0; byte < 16; byte++, text += 2) {
        text += *text == '-';
        if (sscanf(text, "%2hhx", (unsigned char *)&uuid->bytes[byte]) != 1) return UNKNOWN;
    }
    return SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(device);
    const unit *its = &units[device];
    return parse_uuid(uuid, its->instance ? its->instance->uuid : its->device->uuid);
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(device);
    return parse_uuid(uuid, units[device].device->uuid);
}

static int sms_of(const unit *its) { return its->instance ? MIG_SMS : SMS; }

static int capability_of(const unit *its) {
    return its->device->compute_capability > 0 ? (int)its->device->compute_capability : 87;
}

/* The attributes: the SMs, whether it is integrated, and the two parts of the capability. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER_DEVICE(device);
    const unit *its = &units[device];
    switch ((int)attribute) {
    case 16: *value = sms_of(its); return SUCCESS;
    case 18: *value = its->device->memory_total == ABSENT; return SUCCESS;
    case 75: *value = capability_of(its) / 10; return SUCCESS;
    case 76: *value = capability_of(its) % 10; return SUCCESS;
    default: return INVALID_VALUE;
    }
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ENTER_DEVICE(device);
    ENTER_DEVICE(peer);
    *can = unit_reaches(&units[device], &units[peer]);
    return SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER_DEVICE(device);
    *context = (CUcontext)&units[device];
    return unit_open(&units[device]);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER_DEVICE(device);
    unit_close(&units[device]);
    return SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = (unit *)context;
    return SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER();
    if (flags) return INVALID_VALUE;
    return unit_reaches(current, (unit *)peer) ? SUCCESS : NO_PEER_ACCESS;
}

/* PTX 8.4 came with CUDA 12.4, 7.0 with 11.0, and so on: the major numbers are 4 apart. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    const char *header = strstr(image, "\n.version ");
    int major, minor, target;
    if (!header || sscanf(header, " .version %d.%d .target sm_%d", &major, &minor, &target) != 3)
        return BAD_PTX;
    if (node->cuda_version > 0 && (major + 4) * 1000 + minor * 10 > node->cuda_version)
        return PTX_TOO_NEW;
    if (target > capability_of(current)) return BAD_PTX;
    return (*module = (CUmodule)strdup(image)) ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    char entry[96];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr((const char *)module, entry)) return NOT_FOUND;
    for (*function = functions; *function < functions + LENGTH(functions); ++*function)
        if (strcmp((*function)->name, name) == 0) return SUCCESS;
    return NOT_FOUND;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
    ENTER();
    *blocks = 1;
    return function && threads > 0 && !shared_bytes ? SUCCESS : INVALID_VALUE;
}

#define ARGUMENT(type, position) (*(type *)arguments[position])
#define EACH_THREAD                                                                                \
    for (here.block = 0; here.block < here.blocks; here.block++)                                   \
        for (here.thread = 0, here.sm = here.block % (u32)sms_of(current);                         \
             here.thread < here.threads; here.thread++)

static CUresult run_memory(bool is_check, void **arguments) {
    u64 *words = ARGUMENT(u64 *, 0), count = ARGUMENT(u64, 1);
    u64 key = ARGUMENT(u64, 2), invert = ARGUMENT(u64, 3);
    size_t size = count * sizeof *words;
    TRY(unit_begin(current, "memory"));
    if (!unit_holds(current, words, size)) return current->broken = ILLEGAL_ADDRESS;
    if (is_check) {
        report *out = ARGUMENT(report *, 4);
        if (!unit_holds(current, out, sizeof *out)) return current->broken = ILLEGAL_ADDRESS;
        EACH_THREAD check(words, count, key, invert, out);
    } else {
        EACH_THREAD fill(words, count, key, invert);
        unit_wrote(current, words, size);
    }
    unit_spend(current, (double)size / MEMORY_BYTES_PER_SECOND);
    return SUCCESS;
}

static CUresult run_arithmetic(CUfunction function, void **arguments) {
    ballot *ballots = ARGUMENT(ballot *, 0);
    u32 steps = ARGUMENT(u32, 2);
    char part[32];
    sim_copy_text(part, sizeof part, function->name);
    if (strchr(part, '_')) *strchr(part, '_') = '-';
    TRY(unit_begin(current, part));
    if (!unit_holds(current, ballots, here.blocks * sizeof *ballots))
        return current->broken = ILLEGAL_ADDRESS;
    int64_t liars = unit_is_troubled(current, part) ? current->device->lying_sms : 0;
    EACH_THREAD {
        function->compute(ballots, ARGUMENT(u64, 1), steps);
        if (here.thread == 0 && liars > 0 && liars >> here.sm & 1) ballots[here.block].hash += 1;
    }
    unit_spend(current, steps * SECONDS_PER_STEP * here.blocks / sms_of(current));
    return SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    ENTER();
    bool is_flat = blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1;
    if (!is_flat || !blocks || !threads || shared_bytes || stream || extra) return INVALID_VALUE;
    here = (position){.threads = threads, .blocks = blocks};
    if (function->compute) return run_arithmetic(function, arguments);
    return run_memory(strcmp(function->name, "check") == 0, arguments);
}

struct CUevent_st {
    const unit *owner;
    double clock;
};

CUresult cuEventCreate(CUevent *made, unsigned flags) {
    ENTER();
    (void)flags;
    if (!(*made = calloc(1, sizeof **made))) return OUT_OF_MEMORY;
    (*made)->owner = current;
    return SUCCESS;
}

CUresult cuEventRecord(CUevent marked, CUstream stream) {
    ENTER();
    if (stream || marked->owner != current) return INVALID_HANDLE;
    marked->clock = current->clock;
    return SUCCESS;
}

CUresult cuEventSynchronize(CUevent awaited) {
    ENTER();
    return awaited ? SUCCESS : INVALID_HANDLE;
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    *milliseconds = (float)((end->clock - start->clock) * 1000);
    return SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    ENTER();
    *free_bytes = unit_free_bytes(current);
    *total = DEVICE_MEMORY;
    return SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER();
    void *found;
    TRY(unit_allocate(current, &found, size));
    *address = (uintptr_t)found;
    return SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER();
    return unit_free(current, (void *)address);
}

CUresult cuMemAllocHost_v2(void **address, size_t size) {
    ENTER();
    return (*address = calloc(1, size)) ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char byte, size_t size) {
    ENTER();
    if (!unit_holds(current, (void *)address, size)) return INVALID_VALUE;
    memset((void *)address, byte, size);
    return SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    ENTER();
    return unit_download(current, to, (void *)from, size);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER();
    return stream ? INVALID_HANDLE : unit_download(current, to, (void *)from, size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER();
    return stream ? INVALID_HANDLE : unit_upload(current, (void *)to, from, size);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source,
                      size_t size) {
    ENTER();
    return unit_copy(current, (unit *)target, (void *)to, (unit *)source, (void *)from, size);
}
