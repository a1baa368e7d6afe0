//! The fields that the exports use of Perfetto's `trace.proto` and pprof's `profile.proto`.

pub mod perfetto {
    use prost::Message;

    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;
    pub const INSTANT: i32 = 3;
    pub const COUNTER: i32 = 4;
    pub const UNIT_BYTES: i32 = 3;

    /// Messages that follow one another are read as one, so a trace can be written a packet at a time.
    #[derive(Message)]
    pub struct Trace {
        #[prost(message, required, tag = "1")]
        pub packet: Packet,
    }

    #[derive(Message)]
    pub struct Packet {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub trusted_packet_sequence_id: u32,
        #[prost(message, optional, tag = "11")]
        pub track_event: Option<TrackEvent>,
        #[prost(message, optional, tag = "60")]
        pub track_descriptor: Option<TrackDescriptor>,
    }

    #[derive(Message)]
    pub struct TrackDescriptor {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(string, tag = "2")]
        pub name: String,
        #[prost(message, optional, tag = "3")]
        pub process: Option<ProcessDescriptor>,
        #[prost(uint64, tag = "5")]
        pub parent_uuid: u64,
        #[prost(message, optional, tag = "8")]
        pub counter: Option<CounterDescriptor>,
    }

    #[derive(Message)]
    pub struct ProcessDescriptor {
        #[prost(uint32, tag = "1")]
        pub pid: u32,
        #[prost(string, tag = "6")]
        pub process_name: String,
    }

    #[derive(Message)]
    pub struct CounterDescriptor {
        #[prost(int32, tag = "3")]
        pub unit: i32,
        #[prost(string, tag = "7")]
        pub y_axis_share_key: String,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = "4")]
        pub debug_annotations: Vec<DebugAnnotation>,
        #[prost(int32, tag = "9")]
        pub r#type: i32,
        #[prost(uint64, tag = "11")]
        pub track_uuid: u64,
        #[prost(string, tag = "23")]
        pub name: String,
        #[prost(uint64, optional, tag = "30")]
        pub counter_value: Option<u64>,
    }

    #[derive(Message)]
    pub struct DebugAnnotation {
        #[prost(uint64, optional, tag = "3")]
        pub uint_value: Option<u64>,
        #[prost(string, optional, tag = "6")]
        pub string_value: Option<String>,
        #[prost(string, tag = "10")]
        pub name: String,
    }
}

/// Every name is an index into `string_table`. Its `int64` fields are never negative here.
pub mod pprof {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub string_table: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time_nanos: u64,
        #[prost(uint64, tag = "14")]
        pub default_sample_type: u64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub r#type: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub location_id: Vec<u64>,
        #[prost(uint64, repeated, tag = "2")]
        pub value: Vec<u64>,
        #[prost(message, repeated, tag = "3")]
        pub label: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub str: u64,
        #[prost(uint64, tag = "3")]
        pub num: u64,
        #[prost(uint64, tag = "4")]
        pub num_unit: u64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "5")]
        pub filename: u64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
        #[prost(bool, tag = "8")]
        pub has_filenames: bool,
        #[prost(bool, tag = "9")]
        pub has_line_numbers: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(message, required, tag = "4")]
        pub line: Line,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(uint32, tag = "2")]
        pub line: u32,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
        #[prost(uint64, tag = "4")]
        pub filename: u64,
    }
}
