cdef extern from "nvml_abi.h":
    enum:
        NVML_SUCCESS
        NVML_ERROR_NOT_SUPPORTED
        NVML_ERROR_NOT_FOUND
        NVML_ERROR_INSUFFICIENT_SIZE
        NVML_ERROR_CORRUPTED_INFOROM
        NVML_ERROR_MEMORY
        NVML_VALUE_TYPE_DOUBLE
        NVML_VALUE_TYPE_UNSIGNED_INT
        NVML_VALUE_TYPE_UNSIGNED_LONG
        NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
        NVML_VALUE_TYPE_SIGNED_LONG_LONG
        NVML_VALUE_TYPE_SIGNED_INT
        NVML_VALUE_TYPE_UNSIGNED_SHORT
        NVML_TEMPERATURE_GPU
        NVML_TOTAL_POWER_SAMPLES
        NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
        NVML_GPU_FABRIC_STATE_COMPLETED
        NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED
        NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY
        NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY
        NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY
        NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION
        NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION
        NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE
        NVML_CC_SYSTEM_FEATURE_ENABLED
        NVML_GPM_METRICS_GET_VERSION
        NVML_GPM_METRIC_MAX

    const unsigned nvmlMemory_v2
    const unsigned nvmlTemperature_v1
    const unsigned nvmlMarginTemperature_v1
    const unsigned nvmlEccSramErrorStatus_v1
    const unsigned nvmlRepairStatus_v1
    const unsigned nvmlGpuFabricInfo_v2
    const unsigned nvmlGpuFabricInfo_v3

    struct nvmlDevice_st
    struct nvmlGpmSample_st
    ctypedef nvmlDevice_st *nvmlDevice_t
    ctypedef nvmlGpmSample_st *nvmlGpmSample_t

    ctypedef union nvmlValue_t:
        double dVal
        int siVal
        unsigned uiVal
        unsigned long ulVal
        unsigned long long ullVal
        long long sllVal
        unsigned short usVal

    ctypedef struct nvmlFieldValue_t:
        unsigned fieldId, scopeId, valueType, nvmlReturn
        nvmlValue_t value

    ctypedef struct nvmlSample_t:
        unsigned long long timeStamp
        nvmlValue_t sampleValue

    ctypedef struct nvmlUtilization_t:
        unsigned gpu, memory

    ctypedef struct nvmlMemory_t:
        unsigned long long total, used

    ctypedef struct nvmlMemory_v2_t:
        unsigned version
        unsigned long long total, reserved, used

    ctypedef struct nvmlBAR1Memory_t:
        unsigned long long bar1Total, bar1Free, bar1Used

    ctypedef struct nvmlTemperature_v1_t:
        unsigned version, sensorType
        int temperature

    ctypedef struct nvmlMarginTemperature_v1_t:
        unsigned version
        int marginTemperature

    ctypedef struct nvmlEccSramErrorStatus_v1_t:
        unsigned version, bThresholdExceeded

    ctypedef struct nvmlRepairStatus_v1_t:
        unsigned version, bChannelRepairPending, bTpcRepairPending

    ctypedef struct nvmlConfComputeSystemState_t:
        unsigned ccFeature

    ctypedef struct nvmlGpuFabricInfo_t:
        unsigned status
        unsigned char state

    ctypedef struct nvmlGpuFabricInfo_v3_t:
        unsigned version, status, healthMask
        unsigned char state, healthSummary

    ctypedef struct nvmlProcessInfo_v1_t:
        unsigned pid
        unsigned long long usedGpuMemory

    ctypedef struct nvmlProcessInfo_v2_t:
        unsigned pid, gpuInstanceId
        unsigned long long usedGpuMemory

    ctypedef struct nvmlProcessUtilizationSample_t:
        unsigned pid, smUtil
        unsigned long long timeStamp

    ctypedef struct nvmlGpmMetric_t:
        unsigned metricId, nvmlReturn
        double value

    ctypedef struct nvmlGpmMetricsGet_t:
        unsigned version, numMetrics
        nvmlGpmSample_t sample1, sample2
        nvmlGpmMetric_t *metrics


cdef inline bint decode(unsigned kind, nvmlValue_t value, double *result) noexcept nogil:
    """False for an unknown type, and for the all-ones value that means "not available"."""
    if kind == NVML_VALUE_TYPE_DOUBLE:
        result[0] = value.dVal
    elif kind == NVML_VALUE_TYPE_UNSIGNED_INT and value.uiVal != <unsigned>-1:
        result[0] = value.uiVal
    elif kind == NVML_VALUE_TYPE_UNSIGNED_LONG and value.ulVal != <unsigned long>-1:
        result[0] = <double>value.ulVal
    elif kind == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG and value.ullVal != <unsigned long long>-1:
        result[0] = <double>value.ullVal
    elif kind == NVML_VALUE_TYPE_SIGNED_LONG_LONG:
        result[0] = <double>value.sllVal
    elif kind == NVML_VALUE_TYPE_SIGNED_INT:
        result[0] = value.siVal
    elif kind == NVML_VALUE_TYPE_UNSIGNED_SHORT:
        result[0] = value.usVal
    else:
        return False
    return True
