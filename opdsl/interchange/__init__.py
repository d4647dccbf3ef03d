"""The files of the vendor's tools: msopgen prototypes and msopst cases."""
