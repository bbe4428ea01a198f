/* Simulated ROCm SMI 2.8, the generation that ships with DTK. */
#include "rsmi_abi.h"

typedef rsmi_v2_frequencies frequencies;
typedef rsmi_v2_pcie_bandwidth pcie_bandwidth;
typedef rsmi_v2_error_count error_count;
typedef rsmi_v2_event event_data;

#include "rsmi_common.h"
