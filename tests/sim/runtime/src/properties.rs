//! cudaDeviceProp, whose layout differs between runtimes 12 and 13.

use crate::major_version;
use crate::prelude::*;

const NAME_BYTES: usize = 256;
const UUID_OFFSET: usize = 256;
const TOTAL_MEMORY_OFFSET: usize = 288;
const SIZES: [usize; 2] = [1032, 1008];

/// The device attribute behind each field, and the field's offset in runtimes 12 and 13. Every value fits
/// in 32 bits, so on a little-endian machine the wide fields need no other treatment.
const FIELDS: &[(u32, [usize; 2])] = &[
    (8, [296, 296]),   // sharedMemPerBlock
    (12, [304, 304]),  // regsPerBlock
    (10, [308, 308]),  // warpSize
    (11, [312, 312]),  // memPitch
    (1, [320, 320]),   // maxThreadsPerBlock
    (2, [324, 324]),   // maxThreadsDim[0]
    (3, [328, 328]),   // maxThreadsDim[1]
    (4, [332, 332]),   // maxThreadsDim[2]
    (5, [336, 336]),   // maxGridSize[0]
    (6, [340, 340]),   // maxGridSize[1]
    (7, [344, 344]),   // maxGridSize[2]
    (9, [352, 352]),   // totalConstMem
    (75, [360, 360]),  // major
    (76, [364, 364]),  // minor
    (14, [368, 368]),  // textureAlignment
    (51, [376, 376]),  // texturePitchAlignment
    (16, [388, 384]),  // multiProcessorCount
    (19, [400, 392]),  // canMapHostMemory
    (31, [576, 560]),  // concurrentKernels
    (33, [584, 568]),  // pciBusID
    (40, [600, 584]),  // asyncEngineCount
    (41, [604, 588]),  // unifiedAddressing
    (37, [612, 592]),  // memoryBusWidth
    (38, [616, 596]),  // l2CacheSize
    (39, [624, 604]),  // maxThreadsPerMultiProcessor
    (78, [628, 608]),  // streamPrioritiesSupported
    (81, [640, 624]),  // sharedMemPerMultiprocessor
    (82, [648, 632]),  // regsPerMultiprocessor
    (83, [652, 636]),  // managedMemory
    (89, [676, 656]),  // concurrentManagedAccess
    (95, [688, 668]),  // cooperativeLaunch
    (97, [696, 672]),  // sharedMemPerBlockOptin
    (106, [712, 688]), // maxBlocksPerMultiProcessor
    (99, [728, 704]),  // hostRegisterSupported
    (115, [744, 720]), // memoryPoolsSupported
];

entry_points! {
    [cudaGetDeviceProperties, cudaGetDeviceProperties_v2] (mut out: Items<u8>, device: Device) {
        let driver = initialized(false)?;
        let layout = usize::from(major_version() >= 13);
        // SAFETY: this is the size of the struct in the runtime that the caller was built for.
        let bytes = unsafe { out.slice(SIZES[layout]) }?;
        bytes.fill(0);
        driver.cuDeviceGetName(bytes.as_mut().into(), NAME_BYTES as i32, device)?;
        driver.cuDeviceGetUuid(bytes[UUID_OFFSET..].as_mut().into(), device)?;
        let mut total = 0;
        driver.cuDeviceTotalMem(Some(&mut total), device)?;
        bytes[TOTAL_MEMORY_OFFSET..][..8].copy_from_slice(&total.to_le_bytes());
        for &(attribute, offsets) in FIELDS {
            let mut value = 0;
            driver.cuDeviceGetAttribute(Some(&mut value), attribute, device)?;
            bytes[offsets[layout]..][..4].copy_from_slice(&value.to_le_bytes());
        }
        Ok(())
    }
}
