<?xml version="1.0" encoding="UTF-8"?>
<!--
  Under its defaults Fast DDS is slow with large frames, and loses nearly all best-effort ones.
  Export FASTRTPS_DEFAULT_PROFILES_FILE=<this file> for the camera's process; from Kilted on, the
  variable is FASTDDS_DEFAULT_PROFILES_FILE. The launch files do so for what they start.
  UDP stays, so that other hosts remain reachable. With ROS_LOCALHOST_ONLY=1, take
  fastdds_large_images_localhost.xml instead.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <maxMessageSize>8388608</maxMessageSize>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
