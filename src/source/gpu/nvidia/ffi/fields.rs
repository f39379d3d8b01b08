//! Field values. `nvml-wrapper` cannot set their scope, and does not decode every type.

use std::ops::RangeInclusive;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_MEMORY_TEMP;
use nvml_wrapper_sys::bindings::*;

use super::NvmlResult;
use super::version::DriverVersion;

const SLOWDOWN_TIMES: RangeInclusive<u32> = 251..=253;

/// Reads one or more fields in one call. Each is given as its id in the bindings and its scope. An
/// `i128` holds every integer type that a field can have.
pub fn read(
    device: &Device,
    fields: impl Iterator<Item = (u32, u32)>,
) -> NvmlResult<impl Iterator<Item = NvmlResult<i128>>> {
    let nvml = device.nvml();
    let request = |(id, scope)| nvmlFieldValue_t {
        fieldId: renumber(id),
        scopeId: scope,
        ..zeroed!(nvmlFieldValue_t)
    };
    let mut values: Vec<_> = fields.map(request).collect();
    let count = i32::try_from(values.len()).map_err(|_| NvmlError::InvalidArg)?;
    call!(
        nvml,
        nvmlDeviceGetFieldValues(device.handle(), count, values.as_mut_ptr())
    )?;
    Ok(values.into_iter().map(|value| decode(&value)))
}

/// Whether this driver has the field. Before 575 the ids of the slowdown times mean other things.
pub fn exists(id: u32) -> bool {
    !SLOWDOWN_TIMES.contains(&id) || DriverVersion::loaded() >= Some(DriverVersion(575, 0))
}

/// Converts a field id of the bindings to the driver's. Driver 580.82 moved the slowdown times.
/// It also moved fields 256 to 273, which the agent does not read.
fn renumber(id: u32) -> u32 {
    let has_moved = DriverVersion::loaded() >= Some(DriverVersion(580, 82));
    match has_moved && SLOWDOWN_TIMES.contains(&id) {
        true => id + 18,
        false => id,
    }
}

#[expect(non_upper_case_globals, reason = "the bindings' names, as patterns")]
fn decode(field: &nvmlFieldValue_t) -> NvmlResult<i128> {
    match nvml_try(field.nvmlReturn) {
        // A driver returns this error for a field that is newer than the driver.
        Err(NvmlError::InvalidArg) => return Err(NvmlError::NotSupported),
        outcome => outcome?,
    }
    let value = field.value;
    // SAFETY: the union started as zeros, and any bits are a valid integer.
    let number = unsafe {
        match field.valueType {
            // The 545 drivers report the wrong type for this field.
            _ if field.fieldId == NVML_FI_DEV_MEMORY_TEMP => value.uiVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => value.usVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => value.uiVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG => value.ulVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => value.ullVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => value.siVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => value.sllVal.into(),
            _ => return Err(NvmlError::NotSupported),
        }
    };
    // A GPU without a memory sensor may answer 0.
    if field.fieldId == NVML_FI_DEV_MEMORY_TEMP && number == 0 {
        return Err(NvmlError::NotSupported);
    }
    Ok(number)
}
