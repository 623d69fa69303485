//! Two calls that go straight to NVML, since nvml-wrapper's versions fall short.

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::struct_wrappers::device::FieldValueSample;
use nvml_wrapper_sys::bindings::{nvmlFieldValue_t, nvmlProcessInfo_t};

const MOST_PROCESSES: usize = 256;

/// The id and value of each field that the GPU has answered.
pub struct Fields(Vec<(u32, u64)>);

impl Fields {
    /// `wanted` has ids, each with its link, which nvml-wrapper cannot name.
    pub fn read(device: &Device, wanted: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut fields = Vec::from_iter(wanted.map(|(id, link)| nvmlFieldValue_t {
            fieldId: id,
            scopeId: link,
            // SAFETY: it holds only numbers.
            ..unsafe { std::mem::zeroed() }
        }));
        let call = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref();
        // SAFETY: the handle is this library's, and the count is the buffer's.
        let ask = |call: &unsafe extern "C" fn(_, _, _) -> _| unsafe {
            call(device.handle(), fields.len() as _, fields.as_mut_ptr())
        };
        if call.map(ask).ok() != Some(0) {
            fields.clear();
        }
        let answered = fields.into_iter().filter_map(|field| {
            let value = match FieldValueSample::try_from(field).ok()?.value.ok()? {
                SampleValue::U32(value) => value.into(),
                SampleValue::U64(value) => value,
                SampleValue::I64(value) => value.try_into().ok()?,
                SampleValue::F64(_) => return None,
            };
            Some((field.fieldId, value))
        });
        Self(answered.collect())
    }

    /// Adds up the fields that have one of these ids. `None` if none was answered.
    pub fn sum(&self, ids: &[u32]) -> Option<u64> {
        let values = self.0.iter().filter(|(id, _)| ids.contains(id));
        values.map(|it| it.1).reduce(u64::saturating_add)
    }
}

/// Each pid with its bytes of the GPU's memory. nvml-wrapper asks twice, and finds none if the
/// library answers the first question with success, as NVIDIA's mock does.
pub fn processes(device: &Device, of_mps: bool) -> Option<Vec<(u32, u64)>> {
    let library = device.nvml().lib();
    let call = match of_mps {
        true => &library.nvmlDeviceGetMPSComputeRunningProcesses_v3,
        false => &library.nvmlDeviceGetComputeRunningProcesses_v3,
    };
    // SAFETY: it holds only numbers. Early drivers of R535 write larger entries, so there is room to spare.
    let mut all: [nvmlProcessInfo_t; MOST_PROCESSES * 2] = unsafe { std::mem::zeroed() };
    let mut count = MOST_PROCESSES as u32;
    // SAFETY: the handle is this library's, and the buffer holds that count.
    let result = unsafe { call.as_ref().ok()?(device.handle(), &mut count, all.as_mut_ptr()) };
    // All ones stand for an unknown size.
    let listed = all.iter().take(count as usize);
    let listed = listed.map(|it| (it.pid, it.usedGpuMemory % u64::MAX));
    (result == 0).then(|| listed.collect())
}
