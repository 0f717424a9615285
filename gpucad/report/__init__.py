"""Writers: JSON, masks, pages, plots and DICOM objects."""
