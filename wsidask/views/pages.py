from wsidask.reports.pages import html_path as html_path
